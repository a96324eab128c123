"""Imports run one way: each layer uses only those above it."""

import ast
from pathlib import Path

import convexreg

LAYERS = [
    ["collector"],
    ["arrays", "errors", "jit", "lazy_cvxpy", "storage", "threads"],
    ["summary", "parameters", "tolerances"],
    ["plots", "criteria", "atoms"],
    ["expressions"],
    ["design"],
    ["losses"],
    ["penalties", "predictor"],
    ["model"],
    ["certificate"],
    ["solvers"],
    ["fitting"],
    ["path"],
    ["estimators"],
    ["compare"],
    ["subset"],
    ["tuning", "benchmark"],
    ["inference"],
    ["simulation"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def test_no_layer_imports_from_its_own_level_or_below():
    root, wrong = Path(convexreg.__file__).parent, []
    for file in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("convexreg"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
            elif isinstance(node, ast.Import):
                names = [alias.name for alias in node.names if alias.name.startswith("convexreg")]
                used = [name.partition(".")[2].partition(".")[0] for name in names]
            else:
                continue
            lower = [
                name for name in used if name != own and DEPTH.get(name, 99) >= DEPTH.get(own, 0)
            ]
            wrong += [f"{file.relative_to(root)} imports {name or 'convexreg'}" for name in lower]
    assert not wrong, "\n".join(sorted(wrong))


def test_the_subset_search_knows_only_arrays():
    files = list((Path(convexreg.__file__).parent / "subset" / "search").glob("*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    outside = {name for name in modules if not name.startswith("convexreg.subset.search")}
    used = {name.split(".")[1] for name in outside if name.startswith("convexreg")}
    assert used
    assert all(DEPTH[name] <= DEPTH["arrays"] for name in used)
