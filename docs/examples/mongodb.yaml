source:
  type: mongodb
  connection_string: ${PLANT_URL}
  database: plant
  collection: alarms
  query:
    level: {$gte: 2}
    time: {$gte: {$date: "2024-05-14T08:00:00Z"}}
  projection: {_id: 0, time: 1, level: 1, sensor: 1}
  sort: {time: 1}
