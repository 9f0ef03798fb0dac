"""Running on Flink, Spark and Prism through Beam's job API."""
