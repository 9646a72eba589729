type: cloud-storage
url: s3://${BUCKET}/runs/**/*.csv
endpoint_url: ${ENDPOINT}
credentials:
  aws_access_key_id: ${KEY_ID}
  aws_secret_access_key: ${SECRET}
state_url: s3://${BUCKET}/state/runs.json
copy_to: s3://${BUCKET}/extracted
file_tag: file
