"""Settings for every test: repeatable properties, and one BLAS thread for each process."""

import os

from hypothesis import HealthCheck, settings

for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

settings.register_profile(
    "cardiuq",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
# For a long search: pytest tests/test_fuzz.py --hypothesis-profile thorough
settings.register_profile("thorough", settings.get_profile("cardiuq"), derandomize=False, max_examples=2000)
settings.load_profile("cardiuq")
