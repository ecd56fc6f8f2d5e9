---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    muster.dev/own-crd: "true"
  name: podgroups.batch.scheduler.tencent.com
spec:
  group: batch.scheduler.tencent.com
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.minMember
      name: Min
      type: integer
    - jsonPath: .status.scheduled
      name: Scheduled
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Scheduled")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A group of pods, none of which binds until minMember of them fit.
        properties:
          spec:
            description: The quorum, and the terms on which it starts.
            properties:
              maxScheduleTime:
                description: |-
                  How long one attempt may take, from holding room to the last bind, as a Go duration. The default is 60s.
                  On expiry the room is given back and the group tries again later.
                nullable: true
                type: string
              minMember:
                description: >-
                  How many members must have a place at the same time before any of them binds.
                  At least 1.
                format: int32
                nullable: true
                type: integer
              minResources:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: "A total for the whole group: at least this much must be free to it before it starts."
                nullable: true
                type: object
              minRoleMember:
                additionalProperties:
                  format: int32
                  type: integer
                description: >-
                  How many members of each role the quorum must include. A pod's role is its
                  label muster.dev/role.
                nullable: true
                type: object
              onMemberLoss:
                description: |-
                  What happens to the survivors when lost members are not replaced within 30 seconds: Wait, the default, leaves
                  them running, and Release deletes them so that the group gathers again.
                nullable: true
                type: string
              priorityClassName:
                description: >-
                  The PriorityClass that orders the group in the queue. Without it, the highest
                  priority of its members.
                nullable: true
                type: string
            type: object
          status:
            description: Where the group stands.
            nullable: true
            properties:
              closedAttempt:
                description: >-
                  Members bound by this attempt or an earlier one belong to an earlier run, and
                  are not counted again.
                format: int64
                nullable: true
                type: integer
              committedAttempt:
                description: |-
                  The latest attempt that reached the quorum. A member's annotation muster.dev/attempt names its own attempt, and
                  one bound by a later attempt is released if that attempt cannot be finished.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: >-
                  The condition Scheduled is true once the quorum is bound. While it is false, it
                  says why.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
              estimatedStartTime:
                description: When the group is expected to start. Absent when that is not known.
                format: date-time
                nullable: true
                type: string
              failed:
                default: 0
                description: Members that have failed, deleted ones included.
                format: int32
                type: integer
              occupiedBy:
                description: >-
                  The UIDs of the owners of the oldest member that has any, sorted and joined by
                  commas. It locks nobody out.
                nullable: true
                type: string
              phase:
                description: >-
                  Pending, PreScheduling, Scheduling, Scheduled, Running, Unknown, Finished or
                  Failed.
                nullable: true
                type: string
              queuePosition:
                description: >-
                  The group's place among those that wait for room, from 1. Beyond the first ten
                  it is approximate.
                format: int32
                nullable: true
                type: integer
              running:
                default: 0
                description: Members that are running now.
                format: int32
                type: integer
              scheduleStartTime:
                description: When the latest attempt to start the group took its room.
                format: date-time
                nullable: true
                type: string
              scheduled:
                default: 0
                description: "Members that count toward the quorum: bound and neither terminating nor failed, or succeeded."
                format: int32
                type: integer
              succeeded:
                default: 0
                description: Members that have succeeded, deleted ones included.
                format: int32
                type: integer
              successes:
                description: >-
                  Successes that still count toward the quorum, by controller. They outlive their
                  pods and a restart of Muster.
                items:
                  description: The members of one controller that have succeeded.
                  properties:
                    controller:
                      description: The controller's UID. Absent for members without one.
                      nullable: true
                      type: string
                    count:
                      description: How many have succeeded.
                      format: int32
                      type: integer
                    role:
                      description: The members' role, if they have one.
                      nullable: true
                      type: string
                  required:
                  - count
                  type: object
                nullable: true
                type: array
            type: object
        required:
        - spec
        title: PodGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
