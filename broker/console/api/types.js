// The messages of `sillage.v1` as JSON, with the fields that the console reads. The protos describe
// them. 64-bit integers are strings, durations are seconds with an "s", and times are RFC 3339.

/**
 * @typedef {object} Value NULL has no field.
 * @property {boolean} [boolValue]
 * @property {string} [integerValue]
 * @property {number | string} [doubleValue] NaN and the infinities are strings.
 * @property {string} [textValue]
 * @property {string} [bytesValue] In base64.
 */

/**
 * @typedef {object} ChangeSchema
 * @property {number} id
 * @property {string} instance
 * @property {string} tableSchema
 * @property {string} tableName
 * @property {{name: string}[]} columns
 * @property {string[]} key
 * @property {boolean} keysOnly
 */

/**
 * @typedef {object} Change
 * @property {string} lsn
 * @property {string} seqval
 * @property {string} time
 * @property {number} schemaId
 * @property {string} kind
 * @property {{values: Value[]}} [before]
 * @property {{values: Value[]}} [after]
 * @property {string} updateMask In base64.
 * @property {string} user
 * @property {string} context
 * @property {string} statement
 * @property {{position: string, time?: string, transaction: string, resync: boolean}} [origin]
 * @property {Gap} [gap]
 */

/**
 * @typedef {object} Gap
 * @property {string} cause
 * @property {string} fromPosition
 * @property {string} toPosition
 * @property {string} [fromTime]
 * @property {string} [toTime]
 */

/**
 * @typedef {object} Page
 * @property {Change[]} changes
 * @property {ChangeSchema[]} schemas
 * @property {string} position
 * @property {boolean} more
 * @property {boolean} partialTransaction
 * @property {boolean} captureStopped
 */

/**
 * @typedef {{oldest: {}} | {now: {}} | {lsn: string} | {afterLsn: string} | {time: string}
 *   | {position: string}} Start
 */

/**
 * @typedef {object} ReadChangesRequest
 * @property {string} database
 * @property {string[]} instances
 * @property {Start} from
 * @property {Start | undefined} [to] An LSN or a time.
 * @property {string} [mode]
 * @property {{maxRows: number}} [limits]
 * @property {string} [freshness]
 * @property {string} [wait]
 * @property {{key: Value[]}[]} [filters]
 */

/** @typedef {{columns: {name: string}[], primaryKey: string[]}} Table */

/** @typedef {{id: string, lsn: string, tables: [Table]}} Snapshot The console asks for one table. */

/** @typedef {{rows: {values: Value[]}[], nextPageToken: string}} SnapshotPage */

/**
 * @typedef {object} UndoPart
 * @property {string} sql
 * @property {boolean} last
 * @property {string} source Empty for hosted tables.
 * @property {string} dialect
 * @property {string} rows
 * @property {string[]} notes
 */

/**
 * @typedef {object} Consumer
 * @property {string} name
 * @property {string[]} instances
 * @property {string} position
 * @property {string} throughLsn
 * @property {string} lagChanges
 * @property {string} [lagTime]
 * @property {string[]} droppedInstances
 * @property {string} problem
 * @property {string} owner
 * @property {boolean} paused
 * @property {number} shards
 * @property {number} holders
 * @property {string[]} topics A Kafka group has some, and no position. Its lag counts records.
 * @property {string} [expiresIn]
 * @property {{instance: string, lsn: string}} [gap] With this as its problem, it has kept its place.
 */

/**
 * @typedef {object} JobStatus
 * @property {string} state
 * @property {string} [lagBytes]
 * @property {string} [lagChanges]
 * @property {string} [lagTime]
 * @property {number} rowsPerSecond
 * @property {string} lastError
 */

/**
 * @typedef {object} JobEntry
 * @property {{name: string, connection: {url: string}, source?: {}, sync?: {}}} job
 * @property {JobStatus} [status]
 */

/**
 * @typedef {object} InstanceOverview
 * @property {{schema: ChangeSchema, minLsn: string, changes: string, bytes: string}} instance
 * @property {string} source
 * @property {number} changesPerSecond
 * @property {string} [oldestTime]
 */

/**
 * @typedef {object} DatabaseOverview
 * @property {string} name
 * @property {InstanceOverview[]} instances
 * @property {Consumer[]} consumers
 * @property {JobEntry[]} jobs
 */

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} role
 * @property {string} seat
 * @property {{address: string, version: string, appliedLsn: string, capturedLsn: string,
 *   logBytes: string, diskFull: boolean}} [report]
 */

/**
 * @typedef {object} Problem
 * @property {string} severity
 * @property {string} subject
 * @property {string} database
 * @property {string} name
 * @property {string} cause
 * @property {string} remedy
 */

/**
 * @typedef {object} Overview
 * @property {string} time
 * @property {string} user
 * @property {{node: string, leader?: string, term: string, nodes: Member[]}} cluster
 * @property {Problem[]} problems
 * @property {DatabaseOverview[]} databases
 * @property {{time: string}[]} samples
 */

export {};
