"""All Numba code: arrays in, arrays and a status out. Nothing here imports the API."""
