"""Sudden infant deaths and births in the 100 counties of North Carolina, 1974-78.

The counts (Cressie, Statistics for Spatial Data) and the county borders ship with libpysal.
"""

import geopandas
import libpysal
import numpy as np


def load():
    """Return county names, deaths, births and the 0/1 matrix of shared borders."""
    counties = geopandas.read_file(libpysal.examples.get_path("sids2.shp"))
    borders = libpysal.weights.Rook.from_dataframe(counties, use_index=False).full()[0]
    return (
        list(counties["NAME"]),
        counties["SID74"].to_numpy(int),
        counties["BIR74"].to_numpy(np.float64),
        borders,
    )
