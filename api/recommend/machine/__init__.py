"""`FactorizationMachine`, from its inputs to its scores. `kernels.fm` has the equation and its words.

    columns     turns the cells of a frame's column into features
    inputs      reads a call's frames: the features of users and items, and the events with their contexts
    links       yes and no
    problem     lays those out as fields in blocks, for either solver
    gibbs, sgd  the solvers
    centred     turns their result into the rows that all models of ratings serve
    new_rows    solves the rows of users and items that come later
    context     scores pairs in a given context
    learned     what a fit keeps beside those rows, in memory and in a file
    model       the public class

Here, parameters and embeddings are matrices whose last column has the weights, or the biases.
"""
