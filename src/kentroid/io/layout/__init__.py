"""Detection of the header, the data rows and the footer in a grid.

A grid is a data frame of strings that holds every row of a CSV file or worksheet, including titles and notes.
"""
