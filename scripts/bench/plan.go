//go:build lab && bench

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// plan measures `rollcall plan` twice. Hosts whose checks read only their groups' variables share a rendering, and
// those whose checks read one of their own cannot.
func (b *bench) plan(ctx context.Context) error {
	if err := b.planWith(ctx, "grouped", "with group variables"); err != nil {
		return err
	}
	return b.planWith(ctx, "individual", "with a variable of each host too")
}

func (b *bench) planWith(ctx context.Context, plan, description string) (err error) {
	hosts, inventories := 10*b.hosts, map[int]string{}
	for _, size := range []int{hosts / 10, hosts} {
		if inventories[size], err = writeGroupedInventory(filepath.Join(b.dir, fmt.Sprint(plan, size)), size); err != nil {
			return err
		}
	}
	found, err := inTurns(scaled(b, 9, 1), hosts, func(s span) (cost, error) {
		return measure(b.rollcall(ctx, fmt.Sprint("plan-", plan, "-", s.size()), "plan", b.file(plan+".yaml"), "-i", inventories[s.size()]))
	})
	if err != nil {
		return err
	}
	figure(fmt.Sprintf("plan over %d hosts, %s", hosts/10, description), found[0].tenth.String())
	figure(fmt.Sprintf("plan over %d hosts, %s", hosts, description), found[0].whole.String())
	under("time", found[0].whole.wall, 3*time.Second)
	found[0].print()
	return nil
}

// writeGroupedInventory makes each rack a group with a file of variables, and names every host on a line of its own.
func writeGroupedInventory(dir string, hosts int) (string, error) {
	vars := filepath.Join(dir, "group_vars")
	if err := os.MkdirAll(vars, 0o755); err != nil {
		return "", err
	}
	var racks, children strings.Builder
	for i := range hosts {
		if rack := i / hostsPerRack; i%hostsPerRack == 0 {
			fmt.Fprintf(&racks, "[rack%d]\n", rack)
			fmt.Fprintf(&children, "rack%d\n", rack)
			text := fmt.Appendf(nil, "rack: r%d\napp_port: %d\n", rack, 8000+rack%100)
			if err := os.WriteFile(filepath.Join(vars, fmt.Sprintf("rack%d.yml", rack)), text, 0o644); err != nil {
				return "", err
			}
		}
		fmt.Fprintf(&racks, "%s ansible_host=10.%d.%d.%d\n", hostName(i), i>>16, i>>8&255, i&255)
	}
	if err := os.WriteFile(filepath.Join(vars, "web.yml"), []byte("services: [nginx]\napp_version: '2.0'\n"), 0o644); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "hosts.ini")
	return path, os.WriteFile(path, []byte(racks.String()+"[web:children]\n"+children.String()), 0o644)
}
