"""What happens around a flow: where a failed message goes, and when an offset may move."""
