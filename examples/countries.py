"""Six countries by latitude and longitude fall into three regions."""

import polars as pl

from kentroid import segment

countries = pl.DataFrame(
    [
        ("United States", 39.8, -98.6),
        ("Canada", 62.4, -96.5),
        ("France", 46.6, 2.4),
        ("United Kingdom", 54.0, -2.5),
        ("Germany", 51.2, 10.4),
        ("Australia", -25.6, 134.4),
    ],
    schema=["country", "latitude", "longitude"],
    orient="row",
)

# Two features with these names are treated as coordinates. scale="none" would treat them as a plane.
result = segment(countries, k=3)
print(result)
print()
for row in result.table.iter_rows(named=True):
    print(f"{row['country']:15} is in cluster {row['cluster']}, {row['distance']:,.0f} km from its center")
result.plot().savefig("countries.png")
