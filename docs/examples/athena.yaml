type: athena
database: telemetry
output_location: s3://query-results/extractors/
query: SELECT measured_at, pump, psi FROM readings WHERE pump = %(pump)s
params: {pump: north}
