"""Run jobs here, on several GPUs or on Ray. Nothing in this package knows a kind of job."""
