"""Parsing and writing of delimited text: CSV, TSV and whitespace-separated files."""
