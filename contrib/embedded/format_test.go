package embedded_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/contrib/embedded"
	"github.com/eventbus/eventbus/contrib/natsengine"
	"github.com/eventbus/eventbus/stream"
)

func catalogSubject(name string) string {
	return "eventbus.catalog." + base64.RawURLEncoding.EncodeToString([]byte(name))
}

func catalogRecord(t testing.TB, conn *nats.Conn, name string) (record map[string]any) {
	t.Helper()
	catalog := must(plainClient(t, conn).Stream(patient(t), "eventbus_catalog"))(t)
	require.NoError(t, json.Unmarshal(must(catalog.GetLastMsgForSubject(patient(t), catalogSubject(name)))(t).Data, &record))
	return record
}

func TestAPlainClientReadsAndWritesTheDocumentedLayout(t *testing.T) {
	t.Parallel()
	ctx, conn := patient(t), dial(t, startServer(t).ClientURL())
	s := openStream(t, newEngine(t, conn), "rides", stream.Config[Ride]{Partitions: 8, Metadata: map[string]string{"team": "pay & bill"}})
	receipts := must(s.AppendMessages(ctx, stream.Message[Ride]{
		Key: "ada l", ID: "ride/1", Time: time.Unix(1_700_000_000, 5), Value: Ride{"ada", 1250},
		Headers: map[string]string{"country": "US", "Nats-Rollup": "all\r\n"},
	}))(t)

	record := catalogRecord(t, conn, "rides")
	id := record["id"]
	assert.Equal(t, map[string]any{
		"format": 1.0, "id": id, "partitions": 8.0, "max_events": 1e6, "max_age": 0.0, "dedupe_window": 120e9,
		"on_full": "reject", "created": record["created"], "metadata": "team=pay+%26+bill",
	}, record)

	partition := stream.ByKey("ada l", 8)
	m := must(partitionStream(t, conn, "rides", partition).GetMsg(ctx, receipts[0].Offset+1))(t)
	assert.Regexp(t, fmt.Sprintf(`^eventbus\.%s\.%d\.[a-z2-7]{12}$`, id, partition), m.Subject)
	assert.JSONEq(t, `{"Driver":"ada","Cents":1250}`, string(m.Data))
	for name, want := range map[string]string{
		"Eb-Key": "ada+l", "Nats-Msg-Id": "ride%2F1", "Eb-Time": "1700000000 5", "Eb-Headers": "Nats-Rollup=all%0D%0A&country=US",
	} {
		assert.Equal(t, want, m.Header.Get(name), name)
	}

	must(plainClient(t, conn).PublishMsg(ctx, &nats.Msg{
		Subject: fmt.Sprintf("eventbus.%s.%d.mine", id, partition),
		Header:  nats.Header{"Eb-Key": {"100%"}, "Eb-Time": {"yesterday noon"}},
		Data:    []byte(`{"Driver":"grace"}`),
	}))(t)
	foreign := readAll(t, s)[1]
	assert.Equal(t, Ride{Driver: "grace"}, foreign.Value)
	assert.Equal(t, "100%", foreign.Key, "what is not escaped is taken as it stands")
	assert.WithinDuration(t, time.Now(), foreign.Time, patience)
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	const refusal = "the data is in format 2, and this release reads up to format 1"
	ctx, dir := patient(t), t.TempDir()
	srv := startServer(t, onDir(dir))
	conn := dial(t, srv.ClientURL())
	js, e := plainClient(t, conn), newEngine(t, conn)

	must(js.Publish(ctx, catalogSubject("later"), []byte(`{"format":2,"partitions":["a","b"]}`)))(t)
	_, err := stream.Open(ctx, e, "later", stream.Config[int]{})
	assert.ErrorContains(t, err, refusal)
	assert.ErrorContains(t, e.Delete(ctx, "later"), refusal)

	must(js.Publish(ctx, catalogSubject("mangled"), []byte(`{"format":1,"id`)))(t)
	_, err = stream.Open(ctx, e, "mangled", stream.Config[int]{})
	assert.ErrorContains(t, err, "damaged")

	config := must(js.Stream(ctx, "eventbus_catalog"))(t).CachedInfo().Config
	config.Metadata["eventbus.format"] = "2"
	must(js.UpdateStream(ctx, config))(t)
	_, err = natsengine.New(conn)
	assert.ErrorContains(t, err, refusal)

	srv.Shutdown()
	for range 2 { // A refusal does not leave the directory locked.
		_, err = embedded.Open(dir)
		assert.ErrorContains(t, err, refusal)
	}
}

func TestSomebodyElsesStreamIsNotTakenForTheCatalog(t *testing.T) {
	t.Parallel()
	conn := dial(t, startServer(t).ClientURL())
	must(plainClient(t, conn).CreateStream(patient(t), jetstream.StreamConfig{Name: "eventbus_catalog"}))(t)
	_, err := natsengine.New(conn)
	assert.ErrorContains(t, err, "choose another prefix")
}

// The sample is a store with one of everything. Each directory in
// testdata/stores holds it as some release wrote it, and is never rewritten.
const sampleName = "Rides / ünïcode\xff"

var (
	sampleMetadata = map[string]string{"schema": `{"type":"object"}`}
	sampleRides    = []stream.Message[Ride]{
		{Key: "ada", ID: "r0", Value: Ride{"ada", 0}},
		{Key: "ada", ID: "r1", Value: Ride{"ada", -1}, Headers: map[string]string{"a b": " c\r\n", "": "\x00"}},
		{Key: "ada", Value: Ride{"ada", 2}},
		{Key: "ada", ID: "r 3", Value: Ride{"ada", 3}},
		{Key: "grace", ID: "r4", Value: Ride{"grace", 4}},
	}
	samplePositions = []stream.Position{{Partition: 2}, {Partition: 2, Offset: 1}, {Partition: 2, Offset: 2}, {Partition: 2, Offset: 3}, {Partition: 0}}
)

func sampleRide(i int) stream.Message[Ride] {
	m := sampleRides[i]
	m.Time = time.Unix(1_700_000_000, int64(i)).UTC()
	return m
}

func writeSample(t *testing.T, dir string) {
	ctx, e := patient(t), openDir(t, dir)
	const century = 100 * 365 * 24 * time.Hour
	rides := openStream(t, e, sampleName, stream.Config[Ride]{
		Partitions: 3, MaxEvents: 50, MaxAge: century, DedupeWindow: century, OnFull: stream.Block, Metadata: sampleMetadata,
	})
	billing := must(rides.Group(ctx, "billing", stream.GroupConfig[Ride]{Attempts: 7, Metadata: sampleMetadata}))(t)
	for i := range sampleRides {
		must(rides.AppendMessages(ctx, sampleRide(i)))(t)
	}
	m := must(billing.Join(ctx, stream.Assign(samplePositions[0].Partition)))(t)
	for polled := 0; polled < 2; {
		polled += len(must(m.Poll(ctx, 2-polled))(t))
	}
	require.NoError(t, m.Fail(ctx, samplePositions[1], stream.Permanent(errors.New("negative fare"))))
	must(m.Poll(ctx, 1))(t)
	require.NoError(t, m.Fail(ctx, samplePositions[2], errors.New("try again")))
	require.NoError(t, m.Leave(ctx))

	ticks := openStream(t, e, "ticks", stream.Config[int]{MaxEvents: 20, OnFull: stream.DropOldest})
	openGroup(t, ticks, "slow")
	must(ticks.AppendMessages(ctx, numbered(0, 50)...))(t)

	openStream(t, e, "deleted", stream.Config[int]{})
	require.NoError(t, e.Delete(ctx, "deleted"))
	require.NoError(t, e.Close())
}

// checkSample reads all of the sample, and carries on from it.
func checkSample(t *testing.T, e *stream.Engine) {
	ctx := patient(t)
	require.Equal(t, []string{sampleName, "ticks"}, must(e.Streams(ctx))(t))

	rides := openStream(t, e, sampleName, stream.Config[Ride]{MustExist: true})
	settings := rides.Settings()
	assert.Equal(t, []any{3, 50, stream.Block, sampleMetadata}, []any{settings.Partitions, settings.MaxEvents, settings.OnFull, settings.Metadata})
	stored := map[stream.Position]stream.Message[Ride]{}
	for _, r := range readAll(t, rides) {
		r.Time = r.Time.UTC()
		stored[r.Position] = r.Message
	}
	require.Len(t, stored, len(sampleRides))
	for i, position := range samplePositions {
		assert.Equal(t, sampleRide(i), stored[position])
	}
	assert.Equal(t, []stream.Receipt{{Position: samplePositions[3], Duplicate: true}, {Position: stream.Position{Partition: 2, Offset: 4}}},
		must(rides.AppendMessages(ctx, sampleRide(3), stream.Message[Ride]{Key: "ada", Value: Ride{"ada", 5}}))(t))

	billing := must(rides.Group(ctx, "billing", stream.GroupConfig[Ride]{MustExist: true}))(t)
	assert.Equal(t, []any{7, sampleMetadata}, []any{billing.Settings().Attempts, billing.Settings().Metadata})
	attempts := map[int]int{}
	for _, r := range take(t, billing, 4) {
		attempts[r.Value.Cents] = r.Attempt
	}
	assert.Equal(t, map[int]int{2: 2, 3: 1, 4: 1, 5: 1}, attempts)
	var letters []string
	for letter, err := range billing.DeadLetters(ctx) {
		require.NoError(t, err)
		letter.Time = letter.Time.UTC()
		assert.Equal(t, sampleRide(1), letter.Message)
		letters = append(letters, letter.Cause)
	}
	assert.Equal(t, []string{"negative fare"}, letters)

	ticks := openStream(t, e, "ticks", stream.Config[int]{MustExist: true})
	assert.Len(t, readAll(t, ticks), 20)
	first := take(t, openGroup(t, ticks, "slow"), 1)[0]
	assert.Equal(t, []any{30, uint64(30), uint64(30)}, []any{first.Value, first.Offset, first.Lost})
}

var addStore = flag.String("add-store", "", "write the sample to testdata/stores/`name`, which must be new")

func TestStoresOfEveryReleaseOpenWhole(t *testing.T) {
	t.Parallel()
	if *addStore != "" {
		dir := filepath.Join("testdata", "stores", *addStore)
		require.NoDirExists(t, dir)
		writeSample(t, dir)
	}
	stores := must(filepath.Glob("testdata/stores/*"))(t)
	require.NotEmpty(t, stores)
	for _, store := range stores {
		t.Run(filepath.Base(store), func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(store)))
			checkSample(t, openDir(t, dir))
		})
	}
}

func TestACopyOfAClosedDirectoryIsABackup(t *testing.T) {
	t.Parallel()
	dir, backup := t.TempDir(), t.TempDir()
	writeSample(t, dir)
	require.NoError(t, os.CopyFS(backup, os.DirFS(dir)))
	checkSample(t, openDir(t, backup))
}
