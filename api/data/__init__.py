"""The data that calls work on: graphs, ratings, rows and their ids, in memory and on disk."""
