//go:build linux

package faults

import (
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
)

// postgresServer is a server that a test may crash. It listens on a Unix socket, behind a proxy that
// keeps the TCP port reserved during the crash.
type postgresServer struct {
	t                       *testing.T
	url                     string
	binDirectory, directory string
	owner                   *syscall.Credential
	server                  *e2e.Process
}

func startPostgresServer(t *testing.T) *postgresServer {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if onPath, err := exec.LookPath("initdb"); err == nil {
		found = append(found, onPath)
	}
	if os.Getenv(storetest.Variable) == "" || len(found) == 0 {
		t.Skip("set " + storetest.Variable + " and put PostgreSQL's initdb on PATH to enable this test")
	}
	// Not t.TempDir, which another user can't enter, and whose path may be too long for a socket.
	directory, err := os.MkdirTemp("", "roomgate-pg")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(directory) })
	p := &postgresServer{t: t, binDirectory: filepath.Dir(found[len(found)-1]), directory: directory}
	if os.Geteuid() == 0 {
		// PostgreSQL refuses to run as root.
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		id, _ := strconv.Atoi(nobody.Uid)
		require.NoError(t, os.Chown(directory, id, id))
		p.owner = &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
	}
	output, err := p.newCommand("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C").CombinedOutput()
	require.NoError(t, err, "%s", output)
	p.url = "postgres://postgres@" + newProxy(t, "unix", filepath.Join(directory, ".s.PGSQL.5432")).address + "/postgres"
	p.start()
	return p
}

func (p *postgresServer) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.binDirectory, program), append(args, "-D", filepath.Join(p.directory, "data"))...)
	cmd.Dir, cmd.SysProcAttr = p.directory, &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

func (p *postgresServer) start() {
	p.server = e2e.StartProcess(p.t, p.newCommand("postgres", "-k", p.directory, "-p", "5432", "-c", "listen_addresses="))
	p.t.Cleanup(p.crash)
	p.server.WaitForOutput("ready to accept connections")
}

// crash is an immediate shutdown, after which the server has to recover from its log.
func (p *postgresServer) crash() {
	p.server.SendSignal(syscall.SIGQUIT)
	p.server.Wait()
}

// startDatabaseProxy returns a URL that reaches database through a proxy, and that proxy.
func startDatabaseProxy(t *testing.T, database string) (string, *proxy) {
	address, err := url.Parse(database)
	require.NoError(t, err)
	if address.Port() == "" {
		t.Skip(storetest.Variable + " must name a host and a port for this test")
	}
	network := newProxy(t, "tcp", address.Host)
	query := address.Query()
	query.Set("sslmode", "disable")
	address.Host, address.RawQuery = network.address, query.Encode()
	return address.String(), network
}
