//go:build lab && bench

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/rollcall/rollcall/pkg/pki"
)

const (
	// agentsPerProcess keeps a listener and two connections for each within a common limit on open files.
	agentsPerProcess = 2500
	hostsPerRack     = 40
)

// fleet is agents on simulated hosts, in processes of their own.
type fleet struct {
	hosts int
	dir   string
}

func (f fleet) pki() string { return filepath.Join(f.dir, "pki") }

func (f fleet) inventory() string { return filepath.Join(f.dir, "hosts.ini") }

// args appends the flags with which rollcall reaches the fleet.
func (f fleet) args(args ...string) []string {
	return append(args, "-i", f.inventory(), "--pki", f.pki())
}

// withFleet lends a fresh fleet to use.
func (b *bench) withFleet(ctx context.Context, hosts int, uneven bool, use func(fleet) error) (err error) {
	f := fleet{hosts: hosts}
	if f.dir, err = os.MkdirTemp(b.dir, "fleet-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(f.dir)) }()
	if _, err := pki.Init(f.pki(), "bench"); err != nil {
		return err
	}
	if err := f.list(span{0, hosts}); err != nil {
		return err
	}
	for from := 0; from < hosts; from += agentsPerProcess {
		stop, err := b.startAgents(ctx, share{PKI: f.pki(), From: from, To: min(hosts, from+agentsPerProcess), Uneven: uneven})
		if err != nil {
			return err
		}
		defer stop()
	}
	return use(f)
}

// list writes an inventory of some hosts. It deals them out over the racks, so that a batch in its order takes a few from each.
func (f fleet) list(hosts span) error {
	var text strings.Builder
	fmt.Fprintf(&text, "[web:vars]\nrollcall_port=%d\n[web]\n", simulatedPort)
	for i := hosts.from; i < hosts.to; i++ {
		fmt.Fprintf(&text, "%s ansible_host=%s rack=r%d\n", hostName(i), hostAddress(i).Addr(), i%max(1, f.hosts/hostsPerRack))
	}
	return os.WriteFile(f.inventory(), []byte(text.String()), 0o644)
}

func (b *bench) startAgents(ctx context.Context, s share) (stop func(), err error) {
	cmd := command(ctx, b.self, "agents")
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	if err = json.NewEncoder(input).Encode(s); err == nil {
		_, err = bufio.NewReader(output).ReadString('\n')
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("start the simulated hosts: %w", err)
	}
	return stop, nil
}
