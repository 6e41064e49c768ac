"""The workloads, one module a subject. `bench.spec.discover` finds every module here."""
