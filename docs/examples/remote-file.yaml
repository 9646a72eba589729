# Two files on a web server as one table. It needs API in VARS or the environment.
type: remote-file
urls:
  - ${API}/logs/monday.csv
  - ${API}/logs/tuesday.csv.gz
