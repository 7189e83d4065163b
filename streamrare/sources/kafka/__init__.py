"""The Kafka source. No other module in `sources` imports kafka-python."""
