"""Six methods on DeVine's five examples, beside the paper's figures."""

from convexreg import studies

study = studies.five_examples()
print(study)
study.plot().savefig("five_examples.png", dpi=80)

first = study.simulations[1]
print("\nThe share of fits in example 1 that include each column:")
print(first.inclusion().round(2))
first.plot_coefficients().savefig("example_1_slopes.png", dpi=80)
