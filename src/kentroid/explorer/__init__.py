"""The interactive explorer, which shows k-means step by step in a browser.

`server` passes the page's requests to a `session`, which holds the `points` and a `history` of steps, and responds with
a `view_model`. All computation is in Python; the JavaScript in `page/` only renders and sends input.
"""
