// Consume prints the changes of a capture instance, as a named consumer. It commits each page after
// printing it, so a later run goes on from there, and a crash repeats at most that page.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "consume/sillagev1"
)

func main() {
	log.SetFlags(0)
	follow := flag.Bool("follow", false, "wait for new changes")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: consume [--follow] CONSUMER INSTANCE")
	}
	if err := consume(flag.Arg(0), flag.Arg(1), *follow); err != nil {
		log.Fatal(err)
	}
}

func consume(name, instance string, follow bool) error {
	connection, err := connect()
	if err != nil {
		return err
	}
	defer connection.Close()
	consumers := pb.NewConsumerServiceClient(connection)
	ctx := withLogin(context.Background())

	_, err = consumers.CreateConsumer(ctx, &pb.CreateConsumerRequest{
		Name:        name,
		Instances:   []string{instance},
		Start:       &pb.Start{At: &pb.Start_Oldest_{Oldest: &pb.Start_Oldest{}}},
		IfNotExists: true,
	})
	if err != nil {
		return err
	}
	held, err := consumers.AcquireConsumer(ctx, &pb.AcquireConsumerRequest{Name: name})
	if err != nil {
		return err
	}
	pull := &pb.PullRequest{Name: name, Lease: held.Lease}
	if follow {
		pull.Wait = durationpb.New(30 * time.Second)
	}
	for {
		pulled, err := consumers.Pull(ctx, pull)
		if err != nil {
			return err
		}
		page := pulled.Page
		if _, err := fmt.Print(describe(page)); err != nil {
			return err
		}
		commit := &pb.CommitPositionRequest{Name: name, Lease: held.Lease, Position: page.Position}
		if _, err := consumers.CommitPosition(ctx, commit); err != nil {
			return err
		}
		if !page.More && !follow {
			return nil
		}
	}
}

// describe gives a line for each change, with the row after it or, for a delete, before it. A gap
// event has no row, and comes only once the consumer has accepted it: until then, Pull fails.
func describe(page *pb.Page) string {
	columns := map[uint32][]*pb.Column{}
	for _, schema := range page.Schemas {
		columns[schema.Id] = schema.Columns
	}
	var lines strings.Builder
	for _, change := range page.Changes {
		row := change.After
		if row == nil {
			row = change.Before
		}
		fmt.Fprint(&lines, change.Lsn, " ", strings.TrimPrefix(change.Kind.String(), "CHANGE_KIND_"))
		if gap := change.Gap; gap != nil {
			fmt.Fprintf(&lines, " from=%q to=%q cause=%q", gap.FromPosition, gap.ToPosition, gap.Cause)
		}
		for place, value := range row.GetValues() {
			fmt.Fprintf(&lines, " %s=%s", columns[change.SchemaId][place].Name, text(value))
		}
		lines.WriteByte('\n')
	}
	return lines.String()
}

func text(value *pb.Value) string {
	switch kind := value.Kind.(type) {
	case *pb.Value_BoolValue:
		return fmt.Sprint(kind.BoolValue)
	case *pb.Value_IntegerValue:
		return fmt.Sprint(kind.IntegerValue)
	case *pb.Value_DoubleValue:
		return fmt.Sprint(kind.DoubleValue)
	case *pb.Value_TextValue:
		return strconv.Quote(kind.TextValue)
	case *pb.Value_BytesValue:
		return fmt.Sprintf("0x%x", kind.BytesValue)
	}
	return "NULL"
}
