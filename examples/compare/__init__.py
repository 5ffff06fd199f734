"""Measures the example programs beside their peers."""
