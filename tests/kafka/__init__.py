"""Tests on a real Apache Kafka broker, with workers as processes of their own."""
