"""The model rearranged for the engines, in stages by how often each must run."""
