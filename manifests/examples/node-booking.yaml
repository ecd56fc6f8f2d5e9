# Drains a rack for maintenance without evicting anything: only work that is expected to end before the start begins there.
# With spec.queue, the nodes are that team's from start to end.
apiVersion: muster.dev/v1alpha1
kind: NodeBooking
metadata:
  name: rack-7-firmware
spec:
  nodeSelector: {example.com/rack: r7}
  start: "2030-03-02T06:00:00Z"
  end: "2030-03-02T10:00:00Z"
