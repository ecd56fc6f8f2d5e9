# Rack r1 is out of service for four hours.
apiVersion: muster.dev/v1alpha1
kind: NodeBooking
metadata: {name: r1-firmware}
spec:
  nodeSelector: {rack: r1}
  start: "2036-03-02T06:00:00Z"
  end: "2036-03-02T10:00:00Z"
