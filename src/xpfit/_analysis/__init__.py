"""The work around a fit: statistics, choosing a ridge, validation and features."""
