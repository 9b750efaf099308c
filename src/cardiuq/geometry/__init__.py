"""Grids and triangle meshes in mm, with the data, fibres and regions on them. No physiology lives here."""
