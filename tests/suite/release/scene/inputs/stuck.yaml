# A scenario in which one gang never starts.
nodes:
  - {name: gpu, count: 2, resources: {nvidia.com/gpu: 4}}
gangs:
  - {name: fits, count: 3, members: 2, requests: {nvidia.com/gpu: 4}, runtime: 1h, maxRuntime: 2h}
  - {name: too-wide, members: 3, requests: {nvidia.com/gpu: 4}, runtime: 1h}
