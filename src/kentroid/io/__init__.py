"""Reading and writing of tables and images.

`read.read_table` works in three stages. `formats` detects the format of each file and parses it into untyped cells,
`layout` separates the data rows of a CSV file or worksheet from titles and footers, and `inference` assigns a kind to
each column. `write` writes a table back with its cluster labels.
"""
