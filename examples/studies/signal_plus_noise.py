"""The worst risks of Y itself, nested GIC and James–Stein, against their limits."""

from convexreg import studies

study = studies.signal_plus_noise()
print(study)
study.plot().savefig("signal_plus_noise.png", dpi=80)
