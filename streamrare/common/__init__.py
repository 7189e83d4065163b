"""Errors, records, arrays and JIT compilation. Every other package may import this one."""
