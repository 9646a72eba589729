"""S3, Google Cloud Storage and Azure Blob Storage behind one interface."""
