"""Reading and writing of Excel workbooks."""
