"""The JSON Schemas, shipped inside the package."""
