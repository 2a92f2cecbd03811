"""A tree's files: paths and grants, snapshots, and putting a change in or taking it out."""
