openapi: 3.0.3
info:
  title: eventbus gateway
  version: "1"
  license: {name: MIT, url: "https://opensource.org/license/mit"}
  description: |
    Topics and streams over HTTP. A body is read as JSON whatever its content type, unless it is a
    CloudEvent. Unknown fields and query parameters are refused. Responses may gain fields, and
    event streams may gain named events, which clients should ignore.
servers:
  - {url: .., description: "The gateway that serves this document, below whatever prefix."}
security:
  - bearer: []
  - basic: []
  - cookie: []
  - {}
tags:
  - {name: service, description: The gateway itself.}
  - {name: topics, description: Events that are delivered at once and not kept.}
  - {name: streams, description: Partitioned logs.}
  - {name: groups, description: Durable subscriptions to a stream.}
  - {name: members, description: The clients that share a group's partitions.}
  - {name: repairs, description: Changes to a group while its members run.}
  - {name: backups, description: Copies of streams with their groups.}

paths:
  /v1/health:
    get:
      operationId: health
      tags: [service]
      summary: Say whether the gateway and its engine can serve
      security: []
      responses:
        "200":
          description: They can. Otherwise the status is 503.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/openapi.yaml:
    get:
      operationId: describeAPI
      tags: [service]
      summary: Get this document
      security: []
      responses:
        "200":
          description: This document.
          content:
            application/yaml: {}
        default: {$ref: "#/components/responses/Problem"}

  /v1/session:
    post:
      operationId: signIn
      tags: [service]
      summary: Put the request's token in a cookie, for EventSource
      responses:
        "204":
          description: The eventbus_token cookie is set.
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: signOut
      tags: [service]
      summary: Clear the cookie
      security: []
      responses:
        "204":
          description: The cookie is cleared.
        default: {$ref: "#/components/responses/Problem"}

  /v1/topics:
    get:
      operationId: listTopics
      tags: [topics]
      summary: List the topics that the caller may use
      responses:
        "200":
          description: The topics, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TopicList"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/topics/{name}/events:
    parameters:
      - {$ref: "#/components/parameters/name"}
    post:
      operationId: publish
      tags: [topics]
      summary: Publish an event
      description: |
        A value that does not fit the topic's type is refused with 422. Of a CloudEvent, a topic carries the data and the trace.
      parameters:
        - {$ref: "#/components/parameters/traceparent"}
        - {$ref: "#/components/parameters/tracestate"}
        - {$ref: "#/components/parameters/baggage"}
      requestBody: {$ref: "#/components/requestBodies/Value"}
      responses:
        "200":
          description: The event was admitted.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Report"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: subscribe
      tags: [topics]
      summary: Receive the events that are published from now on
      description: |
        A topic keeps nothing, so there is no resuming. Events without a name hold a TopicEvent.
      parameters:
        - {$ref: "#/components/parameters/filter"}
        - {name: lastEventId, in: query, schema: {type: string}, description: Ignored. Polyfills of EventSource send it.}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams:
    get:
      operationId: listStreams
      tags: [streams]
      summary: List the streams that the caller may describe
      responses:
        "200":
          description: The streams, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StreamList"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}:
    parameters:
      - {$ref: "#/components/parameters/name"}
    put:
      operationId: createStream
      tags: [streams]
      summary: Create a stream
      description: |
        An existing stream is left as it is. If a setting that is given differs from its own, the status is 409: PATCH changes it.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/StreamSettings"}
      responses:
        "200":
          description: It existed, with these settings.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Stream"}
        "201":
          description: It was created.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Stream"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: describeStream
      tags: [streams]
      summary: Describe a stream and its groups
      responses:
        "200":
          description: The stream.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Stream"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: configureStream
      tags: [streams]
      summary: Change a stream's settings
      description: |
        A schema binds the appends of every gateway within a second. Stored events are not checked again.
        Lowering max_events below the number of unread events is 409, unless on_full is drop-oldest.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/StreamChanges"}
      responses:
        "200":
          description: The stream as it is now.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Stream"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteStream
      tags: [streams]
      summary: Delete a stream with its events and groups
      responses:
        "204":
          description: It is deleted.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/metadata/{key}:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/metadataKey"}
    put:
      operationId: setMetadata
      tags: [streams]
      summary: Set an entry of a stream's metadata
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MetadataValue"}
      responses:
        "204":
          description: It is stored.
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteMetadata
      tags: [streams]
      summary: Delete an entry of a stream's metadata
      responses:
        "204":
          description: There is no such entry now.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/events:
    parameters:
      - {$ref: "#/components/parameters/name"}
    post:
      operationId: append
      tags: [streams]
      summary: Append an event
      description: |
        After a 503 or a lost response the event may have been stored. With an id it is safe to repeat.
      parameters:
        - {$ref: "#/components/parameters/key"}
        - {$ref: "#/components/parameters/id"}
        - {$ref: "#/components/parameters/header"}
        - {$ref: "#/components/parameters/routing"}
        - {$ref: "#/components/parameters/traceparent"}
        - {$ref: "#/components/parameters/tracestate"}
        - {$ref: "#/components/parameters/baggage"}
      requestBody: {$ref: "#/components/requestBodies/Value"}
      responses:
        "200":
          description: The event is stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Receipt"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: follow
      tags: [streams]
      summary: Read a stream, and follow it
      description: |
        Events without a name hold an Event. Every id is a cursor, from which any gateway on the same
        engine resumes with no gap or repeat. Each partition is in order; there is no order among them.
      parameters:
        - {$ref: "#/components/parameters/from"}
        - {$ref: "#/components/parameters/LastEventID"}
        - {$ref: "#/components/parameters/lastEventId"}
        - {$ref: "#/components/parameters/partitions"}
        - {$ref: "#/components/parameters/filter"}
        - {$ref: "#/components/parameters/follow"}
      responses:
        "200": {$ref: "#/components/responses/Events"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/batch:
    parameters:
      - {$ref: "#/components/parameters/name"}
    post:
      operationId: appendBatch
      tags: [streams]
      summary: Append several events
      description: |
        If one is invalid, none is stored. A batch is not atomic otherwise: the problem then has the
        receipts of the first events, as far as they are confirmed.
      parameters:
        - {$ref: "#/components/parameters/routing"}
        - {$ref: "#/components/parameters/traceparent"}
        - {$ref: "#/components/parameters/tracestate"}
        - {$ref: "#/components/parameters/baggage"}
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "200":
          description: All are stored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Receipts"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    put:
      operationId: createGroup
      tags: [groups]
      summary: Create a group
      description: |
        An existing group keeps its place and its settings. If a setting that is given, other than
        from, differs from its own, the status is 409: PATCH changes it.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/GroupSettings"}
      responses:
        "200":
          description: It existed, with these settings.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        "201":
          description: It was created.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: describeGroup
      tags: [groups]
      summary: Describe a group, with its members and lag
      responses:
        "200":
          description: The group.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: configureGroup
      tags: [groups]
      summary: Change a group's settings
      description: |
        Running members adopt them, except session_timeout, which waits until they join again. Within a second,
        a new filter judges the events that any gateway reads for the group. The group keeps its place.
        The group of a webhook refuses a filter.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/GroupChanges"}
      responses:
        "200":
          description: The group as it is now.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteGroup
      tags: [groups]
      summary: Delete a group that has no members
      responses:
        "204":
          description: It is deleted.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/pause:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: pauseGroup
      tags: [repairs]
      summary: Stop giving events to a group's members
      description: |
        The pause is stored, and members stay. The answer waits until the events that they hold are settled,
        or their session timeout has passed. After a 503, repeat the request.
      responses:
        "200":
          description: The group is paused, and nothing is being handled.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/resume:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: resumeGroup
      tags: [repairs]
      summary: End a pause
      responses:
        "200":
          description: The group is not paused.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Group"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/move:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: moveGroup
      tags: [repairs]
      summary: Move a group back or forwards
      description: |
        It waits for members as a pause does, and keeps the dead letters. It is not atomic: after a 503, repeat it.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Move"}
      responses:
        "200":
          description: Where the group stood, and where it was put.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Moves"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/skip:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: skipEvent
      tags: [repairs]
      summary: Make a dead letter of the event at which a group stands
      description: |
        If the group does not stand at that position, nothing changes and the status is 409.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Position"}
      responses:
        "204":
          description: The event is a dead letter, and the group has passed it.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/requeue:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: requeueDeadLetters
      tags: [repairs]
      summary: Give dead letters one more attempt
      description: |
        The member that holds a letter's partition is given it, in this group alone. A letter stays listed
        until it succeeds, or the filter rejects it. A position that has no letter is passed over.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Requeue"}
      responses:
        "200":
          description: They are marked.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Requeued"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/dead-letters:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    get:
      operationId: listDeadLetters
      tags: [groups]
      summary: List dead letters, oldest first
      parameters:
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/skip"}
      responses:
        "200":
          description: A page of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/DeadLetters"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/dead-letters/{partition}/{offset}:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
      - {$ref: "#/components/parameters/partition"}
      - {$ref: "#/components/parameters/offset"}
    get:
      operationId: readDeadLetter
      tags: [groups]
      summary: Read one dead letter
      responses:
        "200":
          description: The dead letter.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Event"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: amendDeadLetter
      tags: [repairs]
      summary: Replace a dead letter's value
      description: |
        The value must meet the stream's schema. The event in the stream does not change.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Amendment"}
      responses:
        "204":
          description: It is replaced.
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: discardDeadLetter
      tags: [groups]
      summary: Delete a dead letter
      responses:
        "204":
          description: It is deleted.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/members:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
    post:
      operationId: join
      tags: [members]
      summary: Join a group
      description: |
        A member belongs to the gateway that it joined through, and ends when it has made no request for
        the session timeout. After 404 with the code unknown-member, join again.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Join"}
      responses:
        "201":
          description: The new member.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Member"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/members/{member}:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
      - {$ref: "#/components/parameters/member"}
    delete:
      operationId: leave
      tags: [members]
      summary: Leave the group
      responses:
        "204":
          description: Its partitions are free, and what it had not committed will be delivered again.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/members/{member}/poll:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
      - {$ref: "#/components/parameters/member"}
    post:
      operationId: poll
      tags: [members]
      summary: Wait for events
      description: |
        Until the events of a poll are committed or failed, the next poll returns them again.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Poll"}
      responses:
        "200":
          description: The events, or none if the wait ran out.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Events"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/members/{member}/commit:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
      - {$ref: "#/components/parameters/member"}
    post:
      operationId: commit
      tags: [members]
      summary: Mark events as handled, or just stay alive
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Commit"}
      responses:
        "204":
          description: They are committed.
        default: {$ref: "#/components/responses/Problem"}

  /v1/streams/{name}/groups/{group}/members/{member}/fail:
    parameters:
      - {$ref: "#/components/parameters/name"}
      - {$ref: "#/components/parameters/group"}
      - {$ref: "#/components/parameters/member"}
    post:
      operationId: fail
      tags: [members]
      summary: Report that an event failed
      description: |
        This commits the events before it in its partition. Those after it come again, behind its retry.
        After its last attempt it becomes a dead letter.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Fail"}
      responses:
        "204":
          description: The failure is recorded.
        default: {$ref: "#/components/responses/Problem"}

  /v1/backup:
    get:
      operationId: backUp
      tags: [backups]
      summary: Download a backup, while the streams are in use
      description: |
        With no stream named it holds all that the gateway exposes, and is refused unless the caller may back up each.
        If it fails after the status is sent, the connection is broken off, and what arrived restores nothing.
        With no streams to hold the status is 404, and on the memory engine 501.
      parameters:
        - {$ref: "#/components/parameters/stream"}
      responses:
        "200":
          description: The backup, which ends with a checksum.
          content:
            application/x-tar:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Problem"}

  /v1/restore:
    post:
      operationId: restore
      tags: [backups]
      summary: Create streams from a backup
      description: |
        With no stream named it restores all that the backup holds, and is refused unless the caller may restore each.
        A backup that is cut or damaged is 400, and a stream that exists is 409. Then nothing is restored.
        The memory engine answers 501.
      parameters:
        - {$ref: "#/components/parameters/stream"}
      requestBody:
        required: true
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: The streams that were restored.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StreamList"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: The password is the token.}
    cookie: {type: apiKey, in: cookie, name: eventbus_token}

  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}, description: "Any text, percent-encoded."}
    group: {name: group, in: path, required: true, schema: {type: string}}
    member: {name: member, in: path, required: true, schema: {type: string}}
    partition: {name: partition, in: path, required: true, schema: {$ref: "#/components/schemas/Count"}}
    offset: {name: offset, in: path, required: true, schema: {$ref: "#/components/schemas/Count"}}
    metadataKey: {name: key, in: path, required: true, schema: {type: string}, description: "Those that begin with `gateway.` are reserved."}
    stream: {name: stream, in: query, schema: {type: array, items: {type: string}}, description: Only these streams.}
    key: {name: key, in: query, schema: {type: string}, description: Events with one key stay in order.}
    id: {name: id, in: query, schema: {type: string}, description: An id is stored once within the dedupe window.}
    header:
      name: header
      in: query
      description: A header of the event, as name:value.
      schema: {type: array, items: {type: string}}
    routing:
      name: routing
      in: query
      description: |
        With key, the partition follows from the key, or failing that the id, and with neither each
        is taken in turn. With round-robin each is always taken in turn, so a repeated id may be stored twice.
      schema: {type: string, enum: [key, round-robin], default: key}
    from:
      name: from
      in: query
      description: The default is newest, or oldest if follow is false.
      schema: {$ref: "#/components/schemas/Start"}
    LastEventID: {name: Last-Event-ID, in: header, schema: {type: string}, description: A cursor. It overrides lastEventId and from.}
    lastEventId: {name: lastEventId, in: query, schema: {type: string}, description: "A cursor, for clients that cannot send Last-Event-ID. It overrides from."}
    partitions:
      name: partitions
      in: query
      description: Read only these.
      explode: false
      schema: {type: array, items: {$ref: "#/components/schemas/Count"}}
    filter:
      name: filter
      in: query
      description: A CEL expression over value and headers, and for a stream key, id, time, partition and offset.
      schema: {type: string}
      example: value.total > 100 && headers.country == "US"
    follow:
      name: follow
      in: query
      description: With false, the response ends after the events that are stored now.
      schema: {type: boolean, default: true}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 0, default: 100}}
    skip: {name: skip, in: query, schema: {$ref: "#/components/schemas/Count"}, description: How many of the oldest to pass over.}
    traceparent: {name: traceparent, in: header, schema: {type: string}, description: Kept with events that have none of their own.}
    tracestate: {name: tracestate, in: header, schema: {type: string}}
    baggage: {name: baggage, in: header, schema: {type: string}, description: "Kept with events that have none of their own, up to 8,192 bytes."}

  requestBodies:
    Value:
      description: The event's value. With ce- headers, it is the data of a CloudEvent in binary mode.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Value"}
        application/cloudevents+json:
          schema: {$ref: "#/components/schemas/CloudEvent"}
        "*/*": {}
    Batch:
      required: true
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Envelope"}}
        application/x-ndjson:
          schema: {type: string, description: An Envelope on each line.}
        text/event-stream:
          schema: {type: string, description: What was read from a stream. Its named events are passed over.}
        application/cloudevents-batch+json:
          schema: {type: array, items: {$ref: "#/components/schemas/CloudEvent"}}

  responses:
    Problem:
      description: The request was refused, or failed.
      headers:
        Retry-After: {schema: {type: integer}, description: "With 429 and 503, in seconds."}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Events:
      description: |
        Server-Sent Events, each with JSON as its data. Beside the unnamed ones there are:

        - ready (Cursor): the subscription stands.
        - gap (Gap): events were removed before they could be sent.
        - reset (Cursor): the cursor was of an earlier stream of this name, or of events that the store has lost, so the stream is read from its start.
        - cursor (Cursor): the filter has passed over events.
        - end (End): the response ends. A request that is refused for load or shutdown gets only this.
      content:
        text/event-stream:
          schema: {type: string}

  schemas:
    Count: {type: integer, format: int64, minimum: 0}
    Duration: {type: string, description: "A number with a unit of ms, s, m or h.", example: 1m30s}
    Start:
      type: string
      description: |
        oldest; newest; an RFC 3339 time; a time before now, such as -1h30m; the latest events,
        counted over all the partitions concerned, such as last:100; or a cursor, such as 0:17,1:4.
      example: -1h
    Position:
      type: object
      additionalProperties: false
      required: [partition, offset]
      properties:
        partition: {$ref: "#/components/schemas/Count"}
        offset: {$ref: "#/components/schemas/Count"}
    Value:
      description: Any JSON. Numbers keep every digit.
      anyOf:
        - {type: object, nullable: true, additionalProperties: true}
        - {type: array, items: {$ref: "#/components/schemas/Value"}}
        - {type: string}
        - {type: number}
        - {type: boolean}
    Bytes: {type: string, format: byte}
    Headers: {type: object, additionalProperties: {type: string}}
    Overflow: {type: string, enum: [reject, block, drop-oldest]}
    Named:
      type: object
      required: [name]
      properties:
        name: {type: string}
    Health:
      type: object
      required: [status]
      properties:
        status: {type: string, enum: [ok]}
    Problem:
      type: object
      required: [title, status, code, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        code:
          type: string
          description: |
            One of invalid, invalid-json, invalid-filter, unauthenticated, forbidden, forbidden-origin,
            not-found, unknown-member, method-not-allowed, body-timeout, conflict, not-owner, quota,
            too-large, unsupported, invalid-event, full, internal, not-implemented, overloaded, closing and unavailable.
        detail: {type: string}
        field: {type: string, description: A JSON Pointer to the field at fault.}
        line: {type: integer, description: "In the body or the filter, from 1."}
        column: {type: integer}
        index: {type: integer, description: "Of the event in a batch, from 0."}
        receipts: {type: array, items: {$ref: "#/components/schemas/Receipt"}}

    TopicList:
      type: object
      required: [topics]
      properties:
        topics: {type: array, items: {$ref: "#/components/schemas/Named"}}
    Report:
      type: object
      description: All of a topic's HTTP subscribers together count as one that succeeded.
      required: [sequence, succeeded, failed, queued, dropped]
      properties:
        sequence: {$ref: "#/components/schemas/Count"}
        succeeded: {$ref: "#/components/schemas/Count"}
        failed: {$ref: "#/components/schemas/Count"}
        queued: {$ref: "#/components/schemas/Count"}
        dropped: {$ref: "#/components/schemas/Count"}
    TopicEvent:
      type: object
      required: [value]
      properties:
        value: {$ref: "#/components/schemas/Value"}
        headers: {$ref: "#/components/schemas/Headers"}
        unfiltered: {type: boolean, description: The filter ran into its cost limit.}

    StreamList:
      type: object
      required: [streams]
      properties:
        streams: {type: array, items: {$ref: "#/components/schemas/Named"}}
    StreamSettings:
      type: object
      additionalProperties: false
      properties:
        partitions: {type: integer, minimum: 1, description: 1 by default.}
        max_events: {type: integer, minimum: 1, description: For each partition. The default depends on the engine.}
        max_age: {$ref: "#/components/schemas/Duration"}
        dedupe_window: {$ref: "#/components/schemas/Duration"}
        on_full: {$ref: "#/components/schemas/Overflow"}
        schema: {description: A JSON Schema for the values.}
    StreamChanges:
      type: object
      description: A setting that is absent stays as it is.
      additionalProperties: false
      properties:
        partitions: {type: integer, minimum: 1, description: "It can never change, so another number is 409."}
        max_events: {type: integer, minimum: 1}
        max_age: {type: string, nullable: true, description: "A duration, or null for no limit."}
        dedupe_window: {$ref: "#/components/schemas/Duration"}
        on_full: {$ref: "#/components/schemas/Overflow"}
        schema: {description: "A JSON Schema, which replaces the whole of the old one, or null for none."}
    MetadataValue:
      type: object
      additionalProperties: false
      required: [value]
      properties:
        value: {type: string, description: An empty one deletes the entry.}
    Stream:
      type: object
      required: [name, partitions, max_events, dedupe_window, on_full, created, cursor, bounds, groups]
      properties:
        name: {type: string}
        partitions: {type: integer}
        max_events: {type: integer}
        max_age: {$ref: "#/components/schemas/Duration"}
        dedupe_window: {$ref: "#/components/schemas/Duration"}
        on_full: {$ref: "#/components/schemas/Overflow"}
        schema: {}
        metadata: {type: object, additionalProperties: {type: string}}
        created: {type: string, format: date-time}
        cursor: {type: string, description: Stands after the last event.}
        bounds:
          type: array
          items:
            type: object
            description: A partition holds the offsets from first up to, but not including, next.
            required: [partition, first, next]
            properties:
              partition: {$ref: "#/components/schemas/Count"}
              first: {$ref: "#/components/schemas/Count"}
              next: {$ref: "#/components/schemas/Count"}
        groups: {type: array, items: {$ref: "#/components/schemas/Group"}}
    Envelope:
      type: object
      description: |
        It has value or value_base64. An Event is one too: a field in base64 replaces its plain
        one, and the fields that tell where and how the event was read are ignored.
      additionalProperties: false
      properties:
        key: {type: string}
        id: {type: string}
        time: {type: string, format: date-time}
        headers: {$ref: "#/components/schemas/Headers"}
        value: {$ref: "#/components/schemas/Value"}
        value_base64: {$ref: "#/components/schemas/Bytes"}
        key_base64: {$ref: "#/components/schemas/Bytes"}
        id_base64: {$ref: "#/components/schemas/Bytes"}
        headers_base64: {type: object, additionalProperties: {$ref: "#/components/schemas/Bytes"}}
        partition: {type: integer, description: "Ignored, and refused without offset."}
        offset: {$ref: "#/components/schemas/Count"}
        attempt: {type: integer}
        lost: {$ref: "#/components/schemas/Count"}
        unfiltered: {type: boolean}
        cause: {type: string}
    CloudEvent:
      type: object
      additionalProperties: true
      required: [specversion, id, source, type]
      properties:
        specversion: {type: string, enum: ["1.0"]}
        id: {type: string}
        source: {type: string}
        type: {type: string}
        partitionkey: {type: string}
        data: {$ref: "#/components/schemas/Value"}
    Receipt:
      type: object
      required: [partition, offset, duplicate]
      properties:
        partition: {$ref: "#/components/schemas/Count"}
        offset: {$ref: "#/components/schemas/Count"}
        duplicate: {type: boolean, description: "The id was known, and this is the first copy's position."}
    Receipts:
      type: object
      required: [receipts]
      properties:
        receipts: {type: array, items: {$ref: "#/components/schemas/Receipt"}}
    Event:
      type: object
      description: A key, id or header value that is not UTF-8 has U+FFFD for its stray bytes, and comes in base64 too.
      required: [partition, offset, time]
      properties:
        partition: {$ref: "#/components/schemas/Count"}
        offset: {$ref: "#/components/schemas/Count"}
        key: {type: string}
        id: {type: string}
        time: {type: string, format: date-time}
        headers: {$ref: "#/components/schemas/Headers"}
        value: {$ref: "#/components/schemas/Value"}
        value_base64: {type: string, format: byte, description: "In place of value, if a program stored other than JSON without white space."}
        key_base64: {$ref: "#/components/schemas/Bytes"}
        id_base64: {$ref: "#/components/schemas/Bytes"}
        headers_base64: {type: object, additionalProperties: {$ref: "#/components/schemas/Bytes"}}
        unfiltered: {type: boolean, description: The filter ran into its cost limit.}
        attempt: {type: integer, description: "In a group, the try that this is, from 1."}
        lost: {type: integer, format: int64, description: "In a group, how many events before this one were removed unread."}
        cause: {type: string, description: Why a dead letter failed.}
    Cursor:
      type: object
      properties:
        cursor: {type: string, description: Absent for a topic.}
    Gap:
      type: object
      required: [partition, offset, lost]
      properties:
        partition: {$ref: "#/components/schemas/Count"}
        offset: {$ref: "#/components/schemas/Count"}
        lost: {$ref: "#/components/schemas/Count"}
    End:
      type: object
      required: [reason, detail]
      properties:
        reason: {type: string, description: "complete, too-slow, or the code of a Problem."}
        detail: {type: string}

    GroupSettings:
      type: object
      additionalProperties: false
      properties:
        from: {allOf: [{$ref: "#/components/schemas/Start"}], default: oldest}
        filter: {type: string, description: A CEL expression. What it rejects is committed unseen.}
        on_filter_error:
          type: string
          enum: [skip, dead-letter]
          default: skip
          description: What becomes of an event on which the filter fails, as on a missing field.
        attempts: {type: integer, minimum: 1}
        backoff: {$ref: "#/components/schemas/Duration"}
        max_backoff: {$ref: "#/components/schemas/Duration"}
        session_timeout: {$ref: "#/components/schemas/Duration"}
        max_dead_letters: {type: integer, minimum: 1}
    GroupChanges:
      type: object
      description: A setting that is absent stays as it is.
      additionalProperties: false
      properties:
        filter: {type: string, nullable: true, description: "A CEL expression, or null or an empty one for none."}
        on_filter_error: {type: string, enum: [skip, dead-letter]}
        attempts: {type: integer, minimum: 1}
        backoff: {$ref: "#/components/schemas/Duration"}
        max_backoff: {$ref: "#/components/schemas/Duration"}
        session_timeout: {$ref: "#/components/schemas/Duration"}
        max_dead_letters: {type: integer, minimum: 1}
    Group:
      type: object
      required: [name, attempts, backoff, max_backoff, session_timeout, max_dead_letters, paused, lag, lost, dead_letters, members, positions]
      properties:
        name: {type: string}
        filter: {type: string}
        on_filter_error: {type: string, enum: [skip, dead-letter]}
        filter_errors:
          type: object
          description: How many events the filter has failed on since this gateway started, and the last of them.
          required: [count, partition, offset, time, cause]
          properties:
            count: {$ref: "#/components/schemas/Count"}
            partition: {$ref: "#/components/schemas/Count"}
            offset: {$ref: "#/components/schemas/Count"}
            time: {type: string, format: date-time}
            cause: {type: string}
        attempts: {type: integer}
        backoff: {$ref: "#/components/schemas/Duration"}
        max_backoff: {$ref: "#/components/schemas/Duration"}
        session_timeout: {$ref: "#/components/schemas/Duration"}
        max_dead_letters: {type: integer}
        paused: {type: boolean}
        lag: {$ref: "#/components/schemas/Count"}
        lag_reason:
          type: object
          description: The gravest reason for the lag. It is absent if the group has none, and is neither paused nor damaged.
          required: [code, detail]
          properties:
            code: {type: string, description: "damaged, paused, no-members, blocked, retrying, unassigned or catching-up."}
            detail: {type: string, description: "What is wrong, and which route repairs it."}
        lost: {$ref: "#/components/schemas/Count"}
        dead_letters: {$ref: "#/components/schemas/Count"}
        members: {type: array, items: {type: string}}
        positions:
          type: array
          items:
            type: object
            description: The offset is the first that the group has not handled.
            required: [partition, offset, lag, lost, failures, blocked]
            properties:
              partition: {$ref: "#/components/schemas/Count"}
              offset: {$ref: "#/components/schemas/Count"}
              owner: {type: string}
              lag: {$ref: "#/components/schemas/Count"}
              lost: {$ref: "#/components/schemas/Count"}
              failures: {$ref: "#/components/schemas/Count"}
              blocked: {type: boolean, description: The partition waits for room for a dead letter.}
              damaged: {type: boolean, description: The group's place is missing from the store. A move repairs it.}
              last_error: {type: string, description: Why the event at the offset failed last.}
              retry_at: {type: string, format: date-time, description: When it is tried again.}
              oldest: {type: string, format: date-time, description: When the first unhandled event was stored. Absent with no lag.}
    DeadLetters:
      type: object
      required: [dead_letters, more]
      properties:
        dead_letters: {type: array, items: {$ref: "#/components/schemas/Event"}}
        more: {type: boolean}

    Move:
      type: object
      description: A cursor moves only the partitions that it names.
      additionalProperties: false
      required: [to]
      properties:
        to: {$ref: "#/components/schemas/Start"}
        partitions: {type: array, minItems: 1, description: Move only these., items: {$ref: "#/components/schemas/Count"}}
        dry_run: {type: boolean, description: "Say what would be done, and do nothing."}
    Moves:
      type: object
      required: [cursor, moves]
      properties:
        cursor: {type: string, description: "The new positions. Give it as `to` to do exactly what a dry run said."}
        moves:
          type: array
          items:
            type: object
            description: The group stood at from when the request arrived.
            required: [partition, from, to]
            properties:
              partition: {$ref: "#/components/schemas/Count"}
              from: {$ref: "#/components/schemas/Count"}
              to: {$ref: "#/components/schemas/Count"}
    Amendment:
      type: object
      description: It has value or value_base64.
      additionalProperties: false
      properties:
        value: {$ref: "#/components/schemas/Value"}
        value_base64: {$ref: "#/components/schemas/Bytes"}
    Requeue:
      type: object
      description: It has positions, or all. An empty list requeues none.
      additionalProperties: false
      properties:
        positions: {type: array, items: {$ref: "#/components/schemas/Position"}}
        all: {type: boolean}
    Requeued:
      type: object
      required: [requeued]
      properties:
        requeued: {$ref: "#/components/schemas/Count"}

    Join:
      type: object
      additionalProperties: false
      properties:
        partitions:
          type: array
          description: Hold exactly these. Either all of a group's members name their partitions, or none does.
          items: {$ref: "#/components/schemas/Count"}
    Member:
      type: object
      required: [member, session_timeout]
      properties:
        member: {type: string}
        session_timeout: {$ref: "#/components/schemas/Duration"}
    Poll:
      type: object
      description: The wait is at most 25s or the session timeout, which is also its default.
      additionalProperties: false
      properties:
        limit: {type: integer, minimum: 1, default: 100}
        wait: {$ref: "#/components/schemas/Duration"}
    Events:
      type: object
      required: [events]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
    Commit:
      type: object
      additionalProperties: false
      properties:
        positions:
          type: array
          description: Each commits its event and all before it in the partition.
          items: {$ref: "#/components/schemas/Position"}
    Fail:
      type: object
      additionalProperties: false
      required: [partition, offset]
      properties:
        partition: {$ref: "#/components/schemas/Count"}
        offset: {$ref: "#/components/schemas/Count"}
        cause: {type: string}
        permanent: {type: boolean, description: Make it a dead letter without another attempt.}
