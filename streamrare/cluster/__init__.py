"""Runs on a Ray cluster: a worker processes each partition, and the driver delivers the alerts.

Only `ray_client` imports Ray. The other modules use the protocols of `actors`.
"""
