"""Builders of kernel IR. They name no instruction."""
