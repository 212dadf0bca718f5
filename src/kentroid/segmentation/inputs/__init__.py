"""The input kinds that can be clustered, one module each. `base` defines their interface and `registry` lists them."""
