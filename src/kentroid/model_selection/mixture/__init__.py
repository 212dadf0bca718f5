"""Detection of groups in a table of mixed columns, with a finite mixture model.

`variables` decodes the features into numeric and categorical variables, and `relevance` screens them. `path` fits the
mixture of `em` for each k, both to the values and to their `normal_scores`. `knee` selects k from the likelihoods, and
`structure`, the entry point, turns the result into feature weights and a partition.
"""
