# Every page of a Relay connection. It needs API and API_KEY in VARS or the environment.
type: graphql
url: ${API}/graphql
token: ${API_KEY}
query: |
  query ($stand: ID!, $after: String) {
    stand(id: $stand) {
      runs(first: 100, after: $after) {
        edges { node { id time } }
        pageInfo { hasNextPage endCursor }
      }
    }
  }
variables: {stand: A1}
pagination: relay
