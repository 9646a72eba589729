type: ttl
graph_object_type: NODE
configurations:
  - object_type: SensorReading
    expiry_in_hours: 720
    batch_size: 5000
  - object_type: Session
  - object_type: Calibration
    enabled: false
