"""The benchmarks and their descriptions, in the order of the result table."""

DEFAULT_BENCHMARKS = {
    "watch": "`watch` on JSON Lines and Parquet: records, nested logs and baskets",
    "update": "`Monitor.update` on data frames and dicts",
    "detector": "The river detector, and `score`",
    "dependencies": "Incremental maintenance and batch discovery of dependencies",
    "windows": "Time and memory by window size",
    "startup": "Commands on 100 events",
    "streams": "`watch` on whole public files, including start-up",
    "border": "Incremental maintenance of the border",
    "kafka": "The daemon from Kafka to Kafka; needs Java and Maven",
    "api": "The HTTP API and the dashboard, with the monitor at full load",
}
OPTIONAL_BENCHMARKS = {
    "formats": "Decoding each input format",
    "methods": "The mining methods",
    "detection": "Recall of injected faults, and outlier ranking",
    "risk": "The AUC of `mine risk-score`",
    "masking": "The overhead of secret detection",
    "metrics": "The overhead of metrics",
    "resume": "Restoring a large window",
    "groups": "Many groups",
    "limits": "Extreme input",
    "cluster": "A worker and the driver on Ray; needs Java, Maven and `unshare`",
}
