"""`probe`: find the layer at fault between a model and our tools. Begin with `probe`."""
