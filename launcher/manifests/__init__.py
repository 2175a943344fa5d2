"""Reading other projects' manifests: what each integration's importer builds on."""
