# Each run fetches only the readings that are new. It needs API and API_KEY in VARS or the environment.
type: http
base_url: ${API}
endpoint: /stands/{stand}/readings
params: {stand: A1}
auth: {type: api_key, header_name: X-API-Key, value: "${API_KEY}"}
records_path: readings
pagination: {type: offset, limit_param: limit, limit: 500}
tag_columns: stand
units: {pressure: kPa}
state_url: readings-state.json
cursor_column: time
start_param: since
lookback: 60
