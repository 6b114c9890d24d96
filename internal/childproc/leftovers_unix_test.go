//go:build unix

package childproc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHelpersAreToldFromTheClientsThatDoWork(t *testing.T) {
	for line, want := range map[string]bool{
		"gpg-agent --homedir /home/a/.gnupg --use-standard-socket --daemon":                       true,
		"/usr/bin/dirmngr --daemon":                                                               true,
		"ssh-agent":                                                                               true,
		"ssh -fNM -S /tmp/socket host":                                                            true,
		"ssh -M -S /tmp/socket -f -N host":                                                        true,
		"ssh -W [db]:22 jump":                                                                     true,
		"/usr/lib/git-core/git credential-cache--daemon /tmp/socket":                              true,
		"git fsmonitor--daemon run --detach":                                                      true,
		"/usr/lib/git-core/git gc --auto --quiet":                                                 true,
		"git maintenance run --auto --quiet --detach":                                             true,
		"/jdk/bin/java -cp g.jar org.gradle.launcher.daemon.bootstrap.GradleDaemon 8.5":           true,
		"java -cp k.jar org.jetbrains.kotlin.daemon.KotlinCompileDaemon --daemon-runFilesPath /k": true,
		"bazel(app) -Xverify:none -jar A-server.jar":                                              true,
		"/usr/bin/sccache":                                                                        true,
		"adb -L tcp:5037 fork-server server --reply-fd 4":                                         true,
		"/usr/lib/dotnet/dotnet exec /sdk/Roslyn/bincore/VBCSCompiler.dll -pipename:abc":          true,
		"dotnet /sdk/MSBuild.dll /nologo /nodemode:1 /nodeReuse:true":                             true,

		"gpg --encrypt":                false,
		"gpg-agent-backup":             false,
		"sh -c gpg-agent":              false,
		"ssh host tar -x":              false,
		"ssh -M host tar -x":           false,
		"ssh -fN -L 5432:db:5432 host": false,
		"ssh host mysqldump -N -M app": false,
		"git gc":                       false,
		"git push":                     false,
		"git daemon --detach":          false,
		"java -cp g.jar org.gradle.launcher.GradleMain build": false,
		"bazel build //...":                  false,
		"sccache gcc -c a.c":                 false,
		"adb pull /sdcard":                   false,
		"dotnet /sdk/MSBuild.dll app.csproj": false,
	} {
		require.Equal(t, want, isHelper(strings.Fields(line)), line)
	}
	require.True(t, isHelper([]string{"ssh: /home/a/.ssh/control-db [mux]"}))
	require.False(t, isHelper(nil))
}
