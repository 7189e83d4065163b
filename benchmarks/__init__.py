"""The benchmarks: `python -m benchmarks --help`.

Each module of `suite` is one benchmark, and its docstring describes the method. It defines `CASES`,
optionally `SLOW_CASES`, and `run_case(context, case)`, which yields rows of the result table.
"""
