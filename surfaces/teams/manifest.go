package teams

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roomgate/roomgate/surfaces"
)

const (
	manifestVersion  = "1.25"
	packageName      = "roomgate-teams.zip"
	maxBotNameLength = 30
)

var accentColor = color.NRGBA{R: 0x24, G: 0x4C, B: 0x8A, A: 0xFF}

// buildPackage returns the app package that an admin uploads to Teams.
func buildPackage(request surfaces.ManifestRequest) (surfaces.Manifest, error) {
	appID, name := normalizeID(request.AppID), cmp.Or(strings.TrimSpace(request.BotName), "Roomgate")
	publicURL := strings.TrimRight(strings.TrimSpace(request.PublicURL), "/")
	switch address, err := url.Parse(publicURL); {
	case !guidPattern.MatchString(appID):
		return surfaces.Manifest{}, errors.New("the Teams package needs the app id: the GUID on the Azure Bot's Configuration page")
	case err != nil || address.Scheme != "https" || address.Host == "":
		return surfaces.Manifest{}, errors.New("the Teams package needs the public URL: an https address at which Microsoft can reach the gateway")
	case utf8.RuneCountInString(name) > maxBotNameLength:
		return surfaces.Manifest{}, fmt.Errorf("the bot's name in Teams can have at most %d characters", maxBotNameLength)
	}

	var archive bytes.Buffer
	files := zip.NewWriter(&archive)
	manifestJSON, err := json.MarshalIndent(buildManifest(appID, name, publicURL), "", "  ")
	addFile := func(name string, content []byte) {
		file, createErr := files.Create(name)
		if err = errors.Join(err, createErr); err == nil {
			_, err = file.Write(content)
		}
	}
	addFile("manifest.json", manifestJSON)
	addFile("color.png", drawIcon(192, accentColor))
	addFile("outline.png", drawIcon(32, color.Transparent))
	if err = errors.Join(err, files.Close()); err != nil {
		return surfaces.Manifest{}, err
	}
	return surfaces.Manifest{
		FileName: packageName,
		Content:  archive.Bytes(),
		Instructions: fmt.Sprintf(`1. In the Azure Bot's Configuration, set the messaging endpoint to %s
2. Under its Channels, add Microsoft Teams.
3. Start the gateway.
4. Upload %s at https://admin.teams.microsoft.com/policies/manage-apps
5. Add %s to the room's team, and to the channel itself if that is private.`,
			publicURL+formatEndpointPath(cmp.Or(request.AppName, "teams")), packageName, name),
	}, nil
}

// formatPackageVersion returns 1.DAYS.SECONDS for createdAt. Teams accepts an updated package only
// if its version is higher than the installed one.
func formatPackageVersion(createdAt time.Time) string {
	const secondsPerDay = 24 * 60 * 60
	return fmt.Sprintf("1.%d.%d", createdAt.Unix()/secondsPerDay, createdAt.Unix()%secondsPerDay)
}

func buildManifest(appID, name, publicURL string) map[string]any {
	type object = map[string]any
	var granted []object
	for _, permission := range permissions {
		granted = append(granted, object{"name": permission, "type": "Application"})
	}
	return object{
		"$schema":         "https://developer.microsoft.com/json-schemas/teams/v" + manifestVersion + "/MicrosoftTeams.schema.json",
		"manifestVersion": manifestVersion,
		"version":         formatPackageVersion(time.Now()),
		"id":              appID,
		"developer":       object{"name": "Roomgate", "websiteUrl": publicURL, "privacyUrl": publicURL, "termsOfUseUrl": publicURL},
		"name":            object{"short": name, "full": name + " for Teams"},
		"description": object{
			"short": "Work with your team's AI agents",
			"full":  "Mention the bot in a room's channel, or write to it, and the room's agents answer in the thread.",
		},
		"icons":                   object{"color": "color.png", "outline": "outline.png"},
		"accentColor":             fmt.Sprintf("#%02X%02X%02X", accentColor.R, accentColor.G, accentColor.B),
		"validDomains":            []string{},
		"bots":                    []object{{"botId": appID, "scopes": []string{"team", "personal"}, "supportsFiles": true}},
		"supportsChannelFeatures": "tier1",
		// Resource-specific consent requires a resource, and ignores its value.
		"webApplicationInfo": object{"id": appID, "resource": "api://" + appID},
		"authorization":      object{"permissions": object{"resourceSpecific": granted}},
	}
}

// drawIcon returns a PNG of the white logo on background, size pixels wide and high.
func drawIcon(size int, background color.Color) []byte {
	canvas := image.NewNRGBA(image.Rect(0, 0, size, size))
	draw.Draw(canvas, canvas.Bounds(), image.NewUniform(background), image.Point{}, draw.Src)
	const grid = 16
	for _, bar := range []image.Rectangle{image.Rect(3, 4, 13, 6), image.Rect(4, 6, 6, 12), image.Rect(10, 6, 12, 12)} {
		draw.Draw(canvas, image.Rectangle{Min: bar.Min.Mul(size / grid), Max: bar.Max.Mul(size / grid)}, image.White, image.Point{}, draw.Src)
	}
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, canvas) // A bytes.Buffer accepts every write.
	return encoded.Bytes()
}
